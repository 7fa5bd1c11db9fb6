// Prints the first IPv4 address of a name, from a server of its own choice. Its arguments are the server and the name.
const dns = require("dns");

const [server, name] = process.argv.slice(1);
dns.setServers([server]);
dns.resolve4(name, (_, addresses) => console.log(addresses[0]));
