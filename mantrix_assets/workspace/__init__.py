"""What a user does outside a run. Each action returns an `Outcome`, which the command and the UI's jobs render."""
