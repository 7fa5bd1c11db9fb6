// Prints the page at the URL in its argument, or "failed".
fetch(process.argv[1])
  .then((reply) => reply.text())
  .then(
    (text) => console.log(text.trim()),
    () => console.log("failed"),
  );
