"""What the user declares: connections, secrets, pipelines and revisions."""
