/* Prints the file that its argument names, through the C library alone. */
#include <stdio.h>

int main(int argc, char **argv) {
    FILE *file = fopen(argv[1], "r");
    if (!file) {
        perror(argv[1]);
        return 1;
    }
    for (int byte; (byte = getc(file)) != EOF;)
        putchar(byte);
    return 0;
}
