"""NVIDIA Kumo Tabular, hosted or as a container."""
