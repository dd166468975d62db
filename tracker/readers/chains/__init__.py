"""Samplers' outputs. Each format's module describes its columns, and one reader does the rest."""

from covertrack.tracker.readers.chains.discovery import chain_digest, find_chain, find_chains
from covertrack.tracker.readers.chains.output import ChainSource
from covertrack.tracker.readers.chains.reading import read_chain
from covertrack.tracker.readers.chains.side_files import side_digest
from covertrack.tracker.readers.chains.summary import ChainSummary, ParameterSummary, describe_chain

__all__ = [
    "ChainSource",
    "ChainSummary",
    "ParameterSummary",
    "chain_digest",
    "describe_chain",
    "find_chain",
    "find_chains",
    "read_chain",
    "side_digest",
]
