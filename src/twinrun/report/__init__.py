"""A run's figures as text, charts and files. Only `outputs` and `charts` import matplotlib."""
