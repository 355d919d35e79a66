"""Images: the published sets, and a user's own files."""
