"""Cross-validation, leave-one-out, replay and tuning, on local threads or a Dask cluster."""
