"""Published text and image encoders: their files, and the networks that those describe."""
