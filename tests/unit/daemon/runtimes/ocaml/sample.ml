let[@inline never] nest x =
  let inner = (x, x, x) in
  (inner, x)

let () = ignore (Sys.opaque_identity (nest 1))
