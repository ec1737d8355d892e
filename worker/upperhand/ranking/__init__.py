"""Orders arms by expected reward, for `/v1/rank`, `recommend`, model files and the Python API."""
