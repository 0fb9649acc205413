"""Label a model's parameters by column name and token value, instead of by index.

Another fit of the same table numbers its fields and tokens differently, but gives them the same labels.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict
from torch import Tensor, nn

from tabdit._nn.decoder.copy_attention import COPY_KEY_SIZE
from tabdit._nn.decoder.heads import FieldHead
from tabdit._nn.decoder.history import SUMMARY_COUNT
from tabdit._nn.decoder.recurrent import RecurrentDecoder
from tabdit._nn.embeddings import FieldEmbedding, ParentEncoder
from tabdit._nn.encoder import MlpEncoder
from tabdit._nn.imputer.network import MaskedImputer
from tabdit._nn.model import TableModel
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.executor import ColumnStep
from tabdit._program.expressions import Constant, Expression
from tabdit._program.rule import find_referenced_cells
from tabdit._program.vocabulary import Vocabulary

Labels = list[Hashable]
# The name of a parameter within a module, one of its axes, and the labels of that axis' leading entries.
_AxisLabels = tuple[str, int, Labels]

_INDEXED_MODULE_PATTERN = re.compile(
    r"(decoder\.embeddings|decoder\.heads|imputer\.category_heads)\.(\d+)(.*)"
)


class LabeledParameter(NamedTuple):
    tensor: Tensor
    axis: int
    labels: Labels | None  # of all entries along `axis`; None if the whole tensor has one meaning
    scale: float = 1.0  # the factor with which the network reads the tensor


def label_parameters(
    model: TableModel, columns: Sequence[ColumnMetadata], parent_columns: Sequence[ColumnMetadata]
) -> dict[tuple[Hashable, ...], LabeledParameter]:
    """Return the parameters by a key that starts with the name of their network, such as "decoder"."""
    labeler = _Labeler(model, columns, parent_columns)
    axis_labels = {
        f"{module_name}.{name}": (axis, labels)
        for module_name, module in model.named_modules()
        for name, axis, labels in labeler.iter_axis_labels(module)
    }
    scales = {
        module.table: module.table_scale for module in model.modules() if isinstance(module, FieldEmbedding)
    }
    parameters = {}
    for name, tensor in model.named_parameters():
        key: tuple[Hashable, ...] = (name.split(".")[0], name)
        if match := _INDEXED_MODULE_PATTERN.fullmatch(name):
            module_labels = labeler.column_names if key[0] == "imputer" else labeler.field_labels
            key = (key[0], match[1], module_labels[int(match[2])], match[3])
        axis, labels = axis_labels.get(name, (0, None))
        if labels is not None:
            labels = [*labels, *_label_positions("trailing", tensor.shape[axis] - len(labels))]
        parameters[key] = LabeledParameter(tensor, axis, labels, scales.get(tensor, 1.0))
    return parameters


def _label_positions(block_label: Hashable, count: int) -> Labels:
    return [(block_label, index) for index in range(count)]


def _label_blocks(block_labels: Sequence[Hashable], block_size: int) -> Labels:
    return [label for block_label in block_labels for label in _label_positions(block_label, block_size)]


def _label_tokens(vocabulary: Vocabulary, metadata: ColumnMetadata | None, is_delta: bool = False) -> Labels:
    """Return the value and the width of each token. Without `metadata`, a code is its own value."""
    codes = vocabulary.token_starts.tolist()
    values: Sequence[Hashable] = codes
    if metadata is not None and metadata.labels:
        values = [metadata.labels[code] if code < len(metadata.labels) else code for code in codes]
    elif metadata is not None and metadata.step:
        values = [code * metadata.step + (0 if is_delta else metadata.origin) for code in codes]
    return list(zip(values, vocabulary.token_widths.tolist(), strict=True))


class _Labeler:
    def __init__(
        self, model: TableModel, columns: Sequence[ColumnMetadata], parent_columns: Sequence[ColumnMetadata]
    ) -> None:
        self.spec = model.spec
        self.columns = columns
        self.parent_columns = parent_columns
        self.column_names = [column.name for column in columns]
        fields = self.spec.fields
        roles: Labels = [*["other"] * (len(fields) - 1), "end of series"]
        self.token_labels = [_label_tokens(field.vocabulary, None) for field in fields]
        for step in self.spec.program.steps:
            for field, role in self._iter_field_roles(step):
                roles[field] = (self.column_names[step.column], role)
            bases = {encoding.field: encoding.base for encoding in step.encodings}
            if step.cell_value_field is not None:
                bases[step.cell_value_field] = Constant(0)
            for field, base in bases.items():
                vocabulary = fields[field].vocabulary
                self.token_labels[field] = _label_tokens(
                    vocabulary, columns[step.column], base != Constant(0)
                )
        occurrences: Counter[Hashable] = Counter()
        self.field_labels: Labels = []
        for role in roles:
            self.field_labels.append((role, occurrences[role]))
            occurrences[role] += 1

    def iter_axis_labels(self, module: nn.Module) -> Iterator[_AxisLabels]:
        """Yield the axes of the parameters of `module` that are indexed by field, column or token."""
        match module:
            case RecurrentDecoder():
                yield from self._label_decoder(module)
            case FieldHead():
                yield from self._label_head(module)
            case MlpEncoder():
                fields = zip(self.field_labels[:-1], self.token_labels, strict=False)
                table_labels = [(field, token) for field, tokens in fields for token in (*tokens, None)]
                yield "embedding.table", 0, list(table_labels)
                yield "embedding.score_directions", 0, self.field_labels[:-1]
            case ParentEncoder() if not self.spec.parent_encodings:
                yield from self._label_parent_encoder(module)
            case MaskedImputer():
                yield from self._label_imputer(module)

    def _iter_field_roles(self, step: ColumnStep) -> Iterator[tuple[int, Hashable]]:
        for rule, flag_field in zip(step.rules, step.flag_fields, strict=True):
            if flag_field is not None:
                yield flag_field, rule.text
        if step.presence_field is not None:
            yield step.presence_field, "presence"
        for encoding in step.encodings:
            for name, field in asdict(encoding).items():
                if name.endswith("field") and field is not None:
                    yield field, (type(encoding).__name__, name, self._label_expression(encoding.base))
        for derived in step.derived_fields:
            yield derived.field, ("derived", self._label_expression(derived.expression))
        for predictor in step.predictors:
            for field, expression in predictor.inputs:
                yield field, ("predictor", predictor.scale == 0, self._label_expression(expression))

    def _label_expression(self, expression: Expression) -> Hashable:
        """Return the kind and the inputs of `expression`. Its constants can be codes, which change."""
        inputs = frozenset(
            (
                cell.source,
                (self.parent_columns if cell.source == "parent" else self.columns)[cell.column].name,
            )
            for cell in find_referenced_cells(expression)
        )
        return type(expression).__name__, getattr(expression, "part", None), inputs

    def _get_exact_labels(self, field: int) -> Labels:
        return self.token_labels[field][: len(self.spec.fields[field].vocabulary.exact_values)]

    def _get_field_labels(self, fields: Sequence[int]) -> Labels:
        return [self.field_labels[field] for field in fields]

    def _label_decoder(self, decoder: RecurrentDecoder) -> Iterator[_AxisLabels]:
        for field in range(len(self.spec.fields)):
            yield f"embeddings.{field}.table", 0, self._get_exact_labels(field)
        summary_labels = _label_blocks(self._get_field_labels(decoder.ordered_fields.tolist()), SUMMARY_COUNT)
        yield "history_projection.weight", 1, _label_positions("row", decoder.config.width) + summary_labels
        key_labels = _label_blocks(self._get_field_labels(decoder.copy_fields), COPY_KEY_SIZE)
        yield from _label_outputs("key_projection", key_labels)

    def _label_head(self, head: FieldHead) -> Iterator[_AxisLabels]:
        index = head.field_index
        yield from _label_outputs("token_head.first_token_projection", self._get_exact_labels(index))
        yield "token_bias", 0, self._get_exact_labels(index)
        if head.regression_projection is not None:
            correlated = self._get_field_labels(self.spec.fields[index].correlated_fields)
            features = _label_positions("own", SUMMARY_COUNT + 1)
            features += [
                (kind, field) for kind in ("attended", "current", "last", "mean") for field in correlated
            ]
            yield "regression_projection.weight", 1, features
            scalars = _label_positions("scalar", sum(head.parameter_sizes[:-1]))
            yield from _label_outputs("parameter_projection", scalars + features)
        match_fields = [other for other, field in enumerate(self.spec.fields) if field.is_match_feature]
        match_labels: Labels = [("previous", self.field_labels[other]) for other in match_fields]
        match_labels += [("current", self.field_labels[other]) for other in match_fields if other < index]
        yield "copy_attention.match_weights", 0, match_labels
        if (mixture := head.predictor_mixture) is not None:
            predictors = self._get_field_labels([entry.field for entry in self.spec.get_predictors(index)])
            labels = _divide_axis(predictors, mixture.feature_projection.in_features)
            yield "predictor_mixture.feature_projection.weight", 1, labels
            labels = _divide_axis(predictors, mixture.parameter_projection.out_features)
            yield from _label_outputs("predictor_mixture.parameter_projection", labels)

    def _label_parent_encoder(self, encoder: ParentEncoder) -> Iterator[_AxisLabels]:
        if len(encoder.is_bucketed) != len(self.parent_columns):
            return  # its inputs are not the parent's columns alone
        table_labels: Labels = []
        columns = zip(self.parent_columns, self.spec.parent_vocabularies, encoder.is_bucketed, strict=True)
        for column, vocabulary, is_bucketed in columns:
            tokens = range(encoder.bucket_count) if is_bucketed else _label_tokens(vocabulary, column)
            table_labels += [(column.name, token) for token in (*tokens, None)]
        yield "embedding.table", 0, table_labels
        yield "embedding.score_directions", 0, [column.name for column in self.parent_columns]

    def _label_imputer(self, imputer: MaskedImputer) -> Iterator[_AxisLabels]:
        featurizer = imputer.featurizer
        feature_columns: Labels = [*self.column_names]
        for step in self.spec.program.steps:
            if step.column == featurizer.time_column:
                feature_columns += self._get_field_labels([derived.field for derived in step.derived_fields])
        table_labels: Labels = [None]
        for index, (label, vocabulary) in enumerate(
            zip(feature_columns, featurizer.vocabularies, strict=True)
        ):
            tokens = _label_tokens(vocabulary, self.columns[index] if index < len(self.columns) else None)
            yield from _label_outputs(f"category_heads.{index}", tokens)
            bucket_count = featurizer.get_bucket_count(index)
            table_labels += [(label, token) for token in range(bucket_count) or tokens]
        yield "token_table", 0, table_labels
        yield "neighbor_token_table", 0, table_labels
        yield "cell_projection.weight", 1, _divide_axis(feature_columns, imputer.cell_projection.in_features)
        if (projection := imputer.neighbor_projection) is not None:
            yield "neighbor_projection.weight", 1, _divide_axis(self.column_names, projection.in_features)
        yield from _label_outputs("missingness_head", [*self.column_names])
        output_count = imputer.column_projection.out_features
        yield from _label_outputs("column_projection", _divide_axis(self.column_names, output_count))


def _divide_axis(block_labels: Sequence[Hashable], size: int) -> Labels:
    """Return the labels of an axis of `size` entries, in which each of `block_labels` has an equal block."""
    return _label_blocks(block_labels, size // max(len(block_labels), 1))


def _label_outputs(layer_name: str, labels: Labels) -> Iterator[_AxisLabels]:
    yield f"{layer_name}.weight", 0, labels
    yield f"{layer_name}.bias", 0, labels
