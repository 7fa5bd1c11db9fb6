// Copies its first argument to its second. If that fails, node removes the destination.
const { copyFileSync } = require("fs");

copyFileSync(process.argv[1], process.argv[2]);
