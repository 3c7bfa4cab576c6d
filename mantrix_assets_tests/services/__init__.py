"""Local stand-ins for the hosted services, and the tests of their connectors."""
