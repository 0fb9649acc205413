"""Keys, names and other identifiers. Only their format and the way in which they repeat are learned."""

from tabdit._codecs.identifier.codec import IdentifierCodec, get_max_integer
from tabdit._codecs.identifier.fitting import fit_identifier_codec
from tabdit._codecs.identifier.repetition import find_run_starts

__all__ = [
    "IdentifierCodec",
    "find_run_starts",
    "fit_identifier_codec",
    "get_max_integer",
]
