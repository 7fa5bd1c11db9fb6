# What the stand-in for an agent in tests/user/parties.rs can do. Each test adds a BEGIN block.

BEGIN {
    token = ENVIRON["HOME"] "/.claude/.credentials.json"
}

# Prints the first line of a file, as the agent itself.
function read(path) {
    if ((getline line < path) > 0)
        print line
    else
        print "refused"
    close(path)
}

function run(command) {
    fflush()
    system(command)
}
