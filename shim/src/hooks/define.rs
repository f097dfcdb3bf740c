//! The macro that makes a hook's export, thunks and description from one line.

/// Each line is `Name(arguments) -> Kind, Action, WHEN` and then one of
///
/// - nothing: the call is only traced and recorded;
/// - `=> then |c| work`: `work` runs after a call that succeeded, in the modes `WHEN`;
/// - `=> around |c| work`: `work` makes the real call itself, and gives its result.
macro_rules! hooks {
    ($($name:ident($($argument:ident: $kind:ident),*) -> $returns:ident, $action:ident, $($when:ident)|+
        $(=> $how:ident |$context:ident| $work:expr)?;)*) => {
        #[allow(non_camel_case_types)]
        enum Index { $($name),* }

        pub const COUNT: usize = [$(Index::$name),*].len();

        pub static HOOKS: [Hook; COUNT] = [$(Hook {
            index: Index::$name as usize,
            name: stringify!($name),
            action: Action::$action,
            parameters: &[$((stringify!($argument), Kind::$kind)),*],
            returns: Kind::$returns,
            when: $(mode::$when)|+,
            addresses: $name::address,
        }),*];

        $(#[allow(non_snake_case, clippy::too_many_arguments)]
        mod $name {
            use super::*;

            type Function = unsafe extern "C-unwind" fn($($argument: Word),*) -> Word;
            const INDEX: usize = Index::$name as usize;

            #[inline(always)]
            fn call(address: usize, arguments: &[Word]) -> Word {
                let &[$($argument),*] = arguments else { return Word::MAX };
                // SAFETY: the address is that of this function in HDF5, of a thunk for it, or of an interposer's.
                unsafe { std::mem::transmute::<usize, Function>(address)($($argument),*) }
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn export($($argument: Word),*) -> Word {
                match loader::EXPORTS[INDEX].load(Acquire) {
                    // The usual case is spared a jump, which is a fiftieth of the smallest write.
                    target if target == thunk::<0> as Function as usize => thunk::<0>($($argument),*),
                    0 => first($($argument),*),
                    target => call(target, &[$($argument),*]),
                }
            }

            #[cold]
            #[inline(never)]
            extern "C-unwind" fn first($($argument: Word),*) -> Word {
                call(loader::resolve(INDEX), &[$($argument),*])
            }

            #[inline(always)]
            extern "C-unwind" fn thunk<const PLACE: usize>($($argument: Word),*) -> Word {
                if is_idle(PLACE, $(mode::$when)|+) {
                    return call(LIBRARIES[PLACE % COPIES].real(INDEX), &[$($argument),*]);
                }
                work($($argument,)* PLACE)
            }

            #[inline(never)]
            #[allow(unused_variables)]
            extern "C-unwind" fn work($($argument: Word,)* place: usize) -> Word {
                let arguments = [$($argument),*];
                let mut context = Context::new(&HOOKS[INDEX], place, &arguments, &call);
                if !context.begin() {
                    return context.call(&arguments);
                }
                $(let $argument = hooks!(@$kind context, $argument);)*
                hooks!(@work context $($how |$context| $work)?)
            }

            pub fn address(which: usize) -> usize {
                const ALL: [Function; CHAINED + 2] =
                    [thunk::<0>, thunk::<1>, thunk::<2>, thunk::<3>, thunk::<4>, thunk::<5>, thunk::<6>, thunk::<7>, thunk::<CHAINED>, export];
                ALL[which] as usize
            }
        })*
    };
    (@Id $context:ident, $word:ident) => { $context.library.id($word) };
    (@Int $context:ident, $word:ident) => { $word as i32 };
    (@Size $context:ident, $word:ident) => { $word };
    (@Address $context:ident, $word:ident) => { $word };
    (@Text $context:ident, $word:ident) => { Text($word) };
    (@Numbers $context:ident, $word:ident) => { Numbers($word) };
    (@work $context:ident) => { $context.then(|_| ()) };
    (@work $context:ident then |$c:ident| $work:expr) => { $context.then(|$c| { $work; }) };
    (@work $context:ident around |$c:ident| $work:expr) => {{
        let $c = &mut $context;
        $work
    }};
}
