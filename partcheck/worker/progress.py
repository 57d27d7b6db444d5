"""Tells the host how far this process's one job has come, so that a crash or a hang can be placed."""

from __future__ import annotations

from partcheck.protocol.channel import Channel, Partial, Stage

_channel: Channel


def connect(channel: Channel) -> None:
    global _channel
    _channel = channel


def stage(name: str) -> None:
    _channel.send(Stage(name))


def keep(partial_result: object) -> None:
    _channel.send(Partial(partial_result))
