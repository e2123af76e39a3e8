"""Input checks, threads, compilation and other plumbing."""
