"""Reversible conversions between the user's columns and the columns that the codecs are fitted on."""
