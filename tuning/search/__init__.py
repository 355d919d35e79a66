"""What to try next, what each result means, and the record of both. Nothing here knows of Ray."""
