"""The factory that selects a table's networks and diffusion scheduler from its Config."""

from tabdit._config import Config
from tabdit._nn.decoder.recurrent import RecurrentDecoder
from tabdit._nn.dit import DiT
from tabdit._nn.encoder import MlpEncoder
from tabdit._nn.paper.decoder import TokenDecoder
from tabdit._nn.paper.dit import OriginalDiT
from tabdit._nn.paper.encoder import TwoTowerEncoder
from tabdit._nn.paper.row_tokens import RowTokenizer
from tabdit._nn.schedulers.processes import DDPMScheduler, FlowScheduler
from tabdit._nn.signal.dit import SignalDiT
from tabdit._program.model_spec import ModelSpec


class Architecture:
    """Creates the parts of a `TableModel`, which agree on the layout of a latent row."""

    def __init__(self, spec: ModelSpec, config: Config) -> None:
        self.spec = spec
        self.config = config
        self.decoder_type: type[RecurrentDecoder | TokenDecoder] = (
            RecurrentDecoder if config.decoder == "recurrent" else TokenDecoder
        )
        # SR-TabDiT, the paper's model for single rows, has one latent vector per column.
        is_published = config.encoder == config.decoder == "transformer" and config.dit == "original"
        self.tokenizer = RowTokenizer(spec, has_column_latents=is_published and not spec.is_series)
        self.vectors_per_row = len(self.tokenizer.group_sizes)
        self.has_end_channel = self.decoder_type.has_end_channel
        self.channel_count = self.vectors_per_row * config.latent_size + int(self.has_end_channel)

    def make_encoder(self) -> MlpEncoder | TwoTowerEncoder:
        if self.config.encoder == "coarse":
            return MlpEncoder(self.spec, self.config, self.has_end_channel)
        return TwoTowerEncoder(self.tokenizer, self.config, self.has_end_channel)

    def make_decoder(self) -> RecurrentDecoder | TokenDecoder:
        if self.decoder_type is RecurrentDecoder:
            return RecurrentDecoder(self.spec, self.config)
        return TokenDecoder(self.tokenizer, self.config, self.spec.is_series)

    def make_dit(self) -> DiT | OriginalDiT:
        if self.config.dit == "compact":
            predicts_velocity = self.config.diffusion == "flow"
            return DiT(self.spec, self.config, self.channel_count, predicts_velocity)
        return OriginalDiT(self.spec, self.config, self.channel_count, self.vectors_per_row)

    @property
    def has_signal_dit(self) -> bool:
        has_diffusion = self.config.handover > 0 and self.decoder_type is RecurrentDecoder
        return has_diffusion and bool(self.spec.dense_columns)

    def make_signal_dit(self) -> SignalDiT | None:
        return SignalDiT(self.spec, self.config) if self.has_signal_dit else None

    def make_scheduler(self) -> FlowScheduler | DDPMScheduler:
        if self.config.diffusion == "flow":
            return FlowScheduler(self.config.handover)
        return DDPMScheduler(self.config.diffusion_steps)
