// A WebSocket chat room on Bun, with its publish and subscribe.
const [hostname, port] = "$ADDR".split(":");
const server = Bun.serve({
  hostname,
  port: Number(port),
  fetch(request, server) {
    if (!server.upgrade(request)) return new Response("want a WebSocket", { status: 400 });
  },
  websocket: {
    maxPayloadLength: 64 << 10,
    open(member) { member.subscribe("room"); },
    message(_, message) { server.publish("room", message); },
  },
});
