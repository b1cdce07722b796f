"""One module for each loader. A process imports only the one that it measures.

Each function takes a `Job` and returns an `Epoch`, set up as that loader's own docs advise.
"""
