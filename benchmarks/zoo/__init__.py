"""Models whose faults are known from how they were built, sampled by real samplers."""
