/* A plugin for QEMU 7.2 that counts the instructions of a single-threaded program.
 *
 * Whenever the program calls getppid(), the count so far is written to the start of the file
 * that INSTRUCTION_COUNTER names, where the program can read it. Debian ships no qemu-plugin.h,
 * so the few functions that are needed are declared here.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define GETPPID 173 /* on aarch64 */

size_t qemu_plugin_tb_n_insns(void *block);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void *callback, int flags, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void *callback);

int qemu_plugin_version = 1;

static uint64_t instruction_count;
static int counter_fd;

static void on_block_executed(unsigned cpu, void *block_length) {
    instruction_count += (uintptr_t)block_length;
}

static void on_block_translated(uint64_t id, void *block) {
    void *block_length = (void *)qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_block_executed, 0, block_length);
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number) {
    if (number == GETPPID && pwrite(counter_fd, &instruction_count, sizeof instruction_count, 0) < 0)
        abort();
}

int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv) {
    counter_fd = open(getenv("INSTRUCTION_COUNTER"), O_WRONLY | O_CREAT, 0600);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_block_translated);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    return counter_fd < 0;
}
