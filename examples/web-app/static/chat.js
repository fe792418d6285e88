const log = document.querySelector("[role=log]");
const form = document.querySelector("#chat");
const socket = new WebSocket(`ws://${location.host}/chat`);

socket.onopen = () => (form.send.disabled = false);
socket.onclose = () => (form.send.disabled = true);
socket.onmessage = (event) => log.append(`${event.data}\n`);

form.onsubmit = (event) => {
  event.preventDefault();
  socket.send(form.message.value);
  form.reset();
};

document.querySelector("#save").onclick = () => {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([log.textContent]));
  link.download = "chat.txt";
  link.click();
};
