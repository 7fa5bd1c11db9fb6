#include <stdio.h>

int main(void) {
    puts("from C");
    return 0;
}
