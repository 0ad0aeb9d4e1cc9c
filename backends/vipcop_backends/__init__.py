"""Model sources and wire formats. The core finds these through entry points, as it finds a third party's."""
