"""OpenEnv's protocol: a server for our environments, and an environment that plays any server."""
