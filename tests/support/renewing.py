"""A lease that is renewed for the length of a `with` block."""

from contextlib import closing

from simlease.client.renewer import Renewer


def renewing(client, lease, on_notice):
    renewer = Renewer(client, lease, on_notice)
    renewer.start()
    return closing(renewer)
