/* Makes a process see an x86 processor with AVX2, but without AVX-512, VNNI and AMX.
 *
 *   cc -O2 -shared -fPIC benchmarks/avx2_only.c -o avx2_only.so
 *   LD_PRELOAD=$PWD/avx2_only.so python benchmarks/export.py dev
 *
 * PyTorch and onnxruntime both choose their kernels by the CPUID instruction. Linux can make that
 * instruction fault (`cpuid_fault` in /proc/cpuinfo), and the handler here answers in its place.
 * The caches and the execution units stay the real processor's, so this simulates an older one.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define EXTENDED_FEATURES 7 /* the leaf of CPUID that lists them */

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)registers[REG_RIP];
    if (code[0] != 0x0f || code[1] != 0xa2) { /* a real fault, which comes again and is fatal */
        signal(SIGSEGV, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == EXTENDED_FEATURES && subleaf == 0) {
        b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW |
               bit_AVX512VL);
        c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG |
               bit_AVX512VPOPCNTDQ);
        d &= ~(bit_AVX512VP2INTERSECT | bit_AVX512FP16 | bit_AMX_BF16 | bit_AMX_TILE | bit_AMX_INT8);
    }
    if (leaf == EXTENDED_FEATURES && subleaf == 1) /* AVX-VNNI, AVX10 and their relatives */
        a = d = 0;
    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void hide_features(void) {
    struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) {
        perror("avx2_only: cannot intercept CPUID");
        exit(1);
    }
}
