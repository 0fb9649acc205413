"""The default decoder: an LSTM over rows, with an output head per field."""
