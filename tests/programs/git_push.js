// Pushes as a program's own child process, with no shell in between.
const { execFileSync } = require("child_process");

execFileSync("git", ["push"]);
