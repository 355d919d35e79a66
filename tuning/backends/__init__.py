"""Where packs are trained: in this process, or on Ray Tune."""
