"""Plans, runs and stores trials, and turns their records into figures."""
