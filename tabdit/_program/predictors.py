"""Predictions of a cell from earlier cells, around which the decoder may concentrate its distribution."""

from msgspec import Struct

from tabdit._program.expressions import Constant, Expression

# The minimum scale of a residual, in cells. It puts two thirds of the probability on the predicted cell.
MIN_RESIDUAL_SCALE = 0.3


class Predictor(Struct, frozen=True, forbid_unknown_fields=True):
    """One mixture component of a column's distribution. Unlike a rule, it constrains nothing.

    The cell equals `expression` if `scale` is 0, and otherwise has a logistic residual from it. The
    component is inactive where `expression` is null. `log_odds` and `scale` initialize the decoder.
    """

    expression: Expression
    log_odds: float  # of this component against all others
    scale: float = 0  # in cells or, if `is_relative`, as a fraction of the prediction's magnitude
    is_relative: bool = False
    # The predictor applies to the field of the column's `DeltaEncoding` that has this base.
    base: Expression = Constant(0)
    # The derived fields that pass `expression` and, unless it is 0, `base` to the head. Their vocabularies
    # have one token, so that they are not inputs of any network.
    field: int = 0
    base_field: int | None = None

    @property
    def inputs(self) -> list[tuple[int, Expression]]:
        """The derived fields and their expressions."""
        base_inputs = [] if self.base_field is None else [(self.base_field, self.base)]
        return [(self.field, self.expression), *base_inputs]
