import dali_adapters.mxnet  # noqa: F401 - MXNet itself imports only after this
