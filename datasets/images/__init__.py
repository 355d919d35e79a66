"""The published image sets: their catalogue, downloads and file layouts."""
