"""Rows in Dask partitions, reduced to a small Problem that has the same answer.

Importing this imports Dask, so the estimators do that only when they are given a Dask collection.
"""
