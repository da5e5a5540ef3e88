"""Runs arms and their code on Dask workers. The store, key and budget stay with the coordinator."""
