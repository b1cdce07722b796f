"""``pipeline_def(debug=True)``: the graph function runs at every step, on real values."""
