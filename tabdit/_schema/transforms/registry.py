"""The list of column transforms.

To add one, write a module with a subclass of `Transform` and a function that finds its instances in a table,
and add both here.
"""

from collections.abc import Callable, Sequence

from tabdit._schema.transforms.base import TransformRequest
from tabdit._schema.transforms.composite_time import CompositeTime
from tabdit._schema.transforms.composite_time_search import find_composite_times
from tabdit._schema.transforms.number_template_search import find_number_templates
from tabdit._schema.transforms.number_templates import NumberTemplates

ColumnTransform = CompositeTime | NumberTemplates

# Each function gets the columns that the earlier ones did not take.
TRANSFORM_FINDERS: tuple[Callable[[TransformRequest], Sequence[ColumnTransform]], ...] = (
    find_composite_times,
    find_number_templates,
)
