"""Running a program on a vocabulary: matchers, forced tokens, samples, mismatches and derivations."""
