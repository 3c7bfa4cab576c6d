"""Helps to test a connector: a scratch project, and the contract that every database connector keeps."""
