"""Each test file here needs its engine's environment, so it runs only when named: `make test-engines`."""

collect_ignore_glob = ["test_*.py"]
