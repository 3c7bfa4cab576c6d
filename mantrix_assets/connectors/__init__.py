"""One package for each system. Importing a package loads its settings, never its driver."""
