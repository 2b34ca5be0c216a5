; Asks Linux for the features of an AArch64 CPU.

declare i64 @getauxval(i64)

; An entry of the auxiliary vector, which has no parts to choose from.
define internal i64 @feature_word(i32 %entry, i32 %subleaf, i32 %register) {
  %type = zext i32 %entry to i64
  %word = call i64 @getauxval(i64 %type)
  ret i64 %word
}
