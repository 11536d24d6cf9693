from fanout_platform.errors import Unavailable


def lose_next_reply(client, meanwhile=lambda: None):
    """The client's next call is carried out, but looks to it like an outage."""
    transport = client.transport

    def call(operation, request):
        del transport.call
        transport.call(operation, request)
        meanwhile()
        raise Unavailable("server_unreachable", "The reply was lost.")

    transport.call = call
