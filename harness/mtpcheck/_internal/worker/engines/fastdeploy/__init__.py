"""The adapter for FastDeploy. It runs in the worker, under FastDeploy's own interpreter."""
