; Asks an x86-64 CPU for its features.

; Stores eax, ebx, ecx and edx. It is machine code, since llvmlite has an assembler only for the host.
define internal void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked noinline prologue
  <{ [1 x i8], [3 x i8], [4 x i8], [2 x i8], [7 x i8], [8 x i8], [2 x i8] }> <{
    [1 x i8] c"\53",                       ; push rbx
    [3 x i8] c"\49\89\D0",                 ; mov r8, rdx
    [4 x i8] c"\89\F8\89\F1",              ; mov eax, edi; mov ecx, esi
    [2 x i8] c"\0F\A2",                    ; cpuid
    [7 x i8] c"\41\89\00\41\89\58\04",     ; mov [r8], eax; mov [r8 + 4], ebx
    [8 x i8] c"\41\89\48\08\41\89\50\0C",  ; mov [r8 + 8], ecx; mov [r8 + 12], edx
    [2 x i8] c"\5B\C3"                     ; pop rbx; ret
  }> {
  unreachable
}

; A register of a leaf of cpuid, or 0 if the CPU has no such leaf. Leaf -1 is XCR0: the registers that the system saves.
define internal i64 @feature_word(i32 %leaf, i32 %subleaf, i32 %register) "target-features"="+xsave" {
entry:
  %registers = alloca [4 x i32]
  %is.state = icmp eq i32 %leaf, -1
  br i1 %is.state, label %state, label %range
state:
  %basic = call i64 @feature_word(i32 1, i32 0, i32 2)
  %osxsave = and i64 %basic, u0x8000000
  %saves = icmp ne i64 %osxsave, 0
  br i1 %saves, label %saved, label %none
saved:
  %xcr0 = call i64 @llvm.x86.xgetbv(i32 0)
  ret i64 %xcr0
range:
  %base = and i32 %leaf, u0x80000000
  call void @cpuid(i32 %base, i32 0, ptr %registers)
  %highest = load i32, ptr %registers
  %exists = icmp ule i32 %leaf, %highest
  br i1 %exists, label %read, label %none
read:
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %word.ptr = getelementptr i32, ptr %registers, i32 %register
  %word = load i32, ptr %word.ptr
  %wide = zext i32 %word to i64
  ret i64 %wide
none:
  ret i64 0
}
