"""The models that come with the package: `local`, `remote`, and the `server` that offers one.

The core finds them through entry points, as it finds a third party's.
"""
