"""One module for each tracker, named after its format. A new one is found by itself.

Each holds a `swarmfield.io.formats.Format` under the name `FORMAT`.
"""
