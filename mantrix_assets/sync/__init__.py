"""Read, audit, pre-flight, diff and deliver. Returns plain results and never names a connector."""
